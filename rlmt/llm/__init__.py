"""Has an LLM revise translations and judge them."""
