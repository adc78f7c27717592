"""Speed against PyTorch, and at scale. Every measurement runs in a process of its own."""
