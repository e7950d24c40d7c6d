"""Figures as people read them, on a page or a terminal."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def usd(amount: float, brief: bool = False) -> str:
    if amount >= 0.1 or not amount:
        return f"${amount:,.2f}"
    return f"${amount:.{3 if brief and amount >= 0.01 else 6}f}"


def percent(share: float) -> str:
    return f"{share * 100:.{2 if share < 0.01 else 1}f}".rstrip("0").rstrip(".") + "%"
