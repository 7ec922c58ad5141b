"""The first process of every task pod."""
