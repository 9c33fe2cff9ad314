"""Charges for work that succeeds, and for no other.

Install the client with `pip install ./clients/python`, start `quorate dev`, and run this.
"""

from collections.abc import Callable

import quorate

client = quorate.Client.from_env()


def metered(account: str, work: Callable[[], int]) -> int:
    """Holds an export's cost while `work` runs, and charges the units that it returns."""
    with client.reserve("export", {"account": account}) as hold:
        hold.units = work()
    return hold.units


def broken_export() -> int:
    raise OSError("the disk is full")


if __name__ == "__main__":
    print(f"confirmed {metered('acme', lambda: 200)} units")
    try:
        metered("acme", broken_export)
    except OSError as error:
        print(f"released: {error}")
