"""Ranking methods on the user's own data, and the report."""
