"""This package evaluates the joint law of outcomes and response patterns that share effects."""
