"""Stand-ins for an airline, a hotel and a bank, which act once for each reference."""


class Refused(Exception):
    """The supplier said no, and asking again will not help."""


class Supplier:
    def __init__(self, name: str, refusals: dict[str, str]) -> None:
        self.name = name
        self.orders: dict[str, str] = {}
        self._refusals = refusals
        self._cancelled: set[str] = set()

    def order(self, reference: str, item: str) -> None:
        if reference in self._cancelled:
            raise Refused(f"{reference} was cancelled")
        if item in self._refusals:
            raise Refused(self._refusals[item])
        if reference not in self.orders:
            self.orders[reference] = item
            print(f"  {self.name}: accepted {item}")

    def cancel(self, reference: str) -> None:
        """Also bars an order that is still on its way."""
        self._cancelled.add(reference)
        if (item := self.orders.pop(reference, None)) is not None:
            print(f"  {self.name}: cancelled {item}")


SUPPLIERS = {
    "airline": Supplier("airline", {}),
    "hotel": Supplier("hotel", {"Venice": "no rooms are left in Venice"}),
    "bank": Supplier("bank", {"card 0002": "card 0002 was declined"}),
}
