"""From camera frames to feature maps, and how actions change those maps."""
