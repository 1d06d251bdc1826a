"""Where spans and metrics go, and how they get there without holding up the app."""
