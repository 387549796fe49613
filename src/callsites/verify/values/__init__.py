"""Whether the values that entries give for arguments are true."""
