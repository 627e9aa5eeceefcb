"""Pictures of results: where points go, their colours, figures, and a page that turns."""
