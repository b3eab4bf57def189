"""Books three trips, two of which fail part of the way through."""

from examples.saga.app import Trip, app, book_trip
from examples.saga.suppliers import Refused

TRIPS = [Trip("Lisbon", "card 4242"), Trip("Venice", "card 4242"), Trip("Oslo", "card 0002")]

with app:
    for trip in TRIPS:
        print(f"A trip to {trip.city}")
        try:
            book_trip(trip)
        except Refused as refusal:
            print(f"  Not booked: {refusal}")
        else:
            print("  Booked")
