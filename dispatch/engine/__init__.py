"""The Engine performs a Policy's decisions and records them. Start reading at `step`."""
