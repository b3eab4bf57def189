"""Tries an app's code on unfinished workflows, running no step and writing nothing."""
