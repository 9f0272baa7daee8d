"""MuJoCo support. No other package uses private names of Gymnasium or MuJoCo."""
