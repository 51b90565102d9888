"""Operations that are functions rather than methods."""
