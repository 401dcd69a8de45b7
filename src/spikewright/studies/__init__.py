"""Many runs as one job, with their statistics, reports and reproductions."""
