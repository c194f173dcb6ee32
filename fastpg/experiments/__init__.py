"""Work with whole agents: loading, comparing and measuring them."""
