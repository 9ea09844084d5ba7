"""Public datasets in their own layouts, one file each."""
