"""Stock Karpenter's view of the ledger: capped NodePools, and metrics."""
