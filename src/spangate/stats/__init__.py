"""Pure estimators and tests."""
