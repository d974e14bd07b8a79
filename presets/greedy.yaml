description: Always the most likely token
terminal: greedy
