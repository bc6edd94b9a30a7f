// Iterative beam search with dominance between fronts, after the anytime tree search with which
// Libralesso and Fontan won the challenge (2020) and its later form in their PackingSolver.
// Each pass builds whole plans item by item, with a wider beam and the best waste as a bound.
// PARAM bonus 0.07 0.01 0.4 log
// PARAM power 1.3 0.8 2.2
// PARAM balance 0.05 0.003 0.5 log
// PARAM growth 3.0 1.4 6.0
// PARAM jitter 0.25 0.0 1.0
#include "glass.h"

int main(int argc, char** argv) {
  load(argc, argv);
  for (double width = 1; running();) {
    double start = now();
    beamFrom(0, lround(width), option("jitter"));
    width = nextWidth(width, option("growth"), start);
  }
}
