"""Networks: `multilevel` is the paper's, and `pooled` puts one for exchangeable components in front of it."""
