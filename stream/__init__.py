"""From forms to cases, scores and alerts: live, or replayed from files."""
