"""Prints the stock of the product that the JSON on standard input names."""

import json
import sys

STOCK = {"kettle": 417, "lamp": 268, "blanket": 931, "teapot": 554}

key = json.load(sys.stdin)["key"].lower()
found = [f"{units} {product}s are in stock" for product, units in STOCK.items() if product in key]
print(found[0] if found else f"no such product; there are {', '.join(STOCK)}")
