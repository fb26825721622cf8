"""How a moving camera's actions change its image, and with what latency."""
