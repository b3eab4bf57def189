"""The app, the client, workflows and handles."""
