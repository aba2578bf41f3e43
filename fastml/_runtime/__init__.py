"""Settings, the thread pool and progress bars."""
