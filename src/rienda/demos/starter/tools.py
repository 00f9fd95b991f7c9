from decimal import Decimal

from rienda import ToolError, tool

ORDERS = {"A-100": Decimal("120.00"), "A-101": Decimal("35.50")}


@tool(effect="read")
def order_total(order_id: str) -> Decimal:
    """How much was paid for an order, in euros."""
    if order_id not in ORDERS:
        raise ToolError(f"there is no order {order_id}")
    return ORDERS[order_id]


@tool(effect="irreversible", trusted_output=True)
def refund(order_id: str, amount: Decimal) -> str:
    """Refund an amount of euros for an order. It cannot be undone."""
    if amount > order_total(order_id):
        raise ToolError("that is more than was paid")  # ToolError promises that nothing happened.
    return f"Refunded {amount} euros of order {order_id}."
