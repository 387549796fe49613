""".NET 10 and its data contracts. Offsets come from the descriptor that the runtime exports."""
