"""Model families, their tokenizers, and tree scoring."""
