"""This Mac's worker processes: their leases, memory reservations and watchdog."""
