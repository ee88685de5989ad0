"""An LLM that revises translations and judges them."""
