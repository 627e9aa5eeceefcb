"""Any two costs."""
