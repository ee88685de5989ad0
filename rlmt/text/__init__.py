"""From whole texts to the single sentences that a model can translate, and back."""
