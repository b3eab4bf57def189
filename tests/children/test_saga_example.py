import sys

from tests.support.workers import ROOT

STORY = """\
A trip to Lisbon
  airline: accepted Lisbon
  hotel: accepted Lisbon
  bank: accepted card 4242
  Booked
A trip to Venice
  airline: accepted Venice
  airline: cancelled Venice
  Not booked: no rooms are left in Venice
A trip to Oslo
  airline: accepted Oslo
  hotel: accepted Oslo
  hotel: cancelled Oslo
  airline: cancelled Oslo
  Not booked: card 0002 was declined
"""


def test_a_failed_trip_is_undone_in_reverse(spawn, database_url):
    env = {"DBOS_DATABASE_URL": database_url}
    saga = spawn(sys.executable, "-m", "examples.saga", cwd=ROOT, env=env)

    assert saga.wait() == 0
    assert saga.output == STORY
