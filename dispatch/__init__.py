"""What happens next: agents, the engine that runs them, and the ways to reach it."""
