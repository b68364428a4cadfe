"""Where a command gets its facts: from files, or from AWS and the ledger."""
