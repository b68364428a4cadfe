"""What anything costs. A launch or a move costs the difference of two bills.

statement.py has the whole Organization's bill, and bill.py what one fleet adds to it. tariff.py is that
bill as arrays, for a search. All three hand out the discounts as order.py says.
"""
