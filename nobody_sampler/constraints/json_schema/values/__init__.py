"""What the passes hand to each other: formulas of schemas, their normal forms, and short examples."""
