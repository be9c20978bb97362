"""Machine profiles: measuring one, and writing it. The reader is c/plan/profile.c."""
