"""DET5: seeding that is missing, late, repeated or lost."""
