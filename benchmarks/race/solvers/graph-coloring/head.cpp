// HEAD, the Hybrid Evolutionary Algorithm in Duet (Moalic and Gondran, 2018): two parents,
// Galinier and Hao's partition crossover, a vectorised TabuCol, and old elites brought back
// for diversity. The search is in coloring.h, since the extraction solver finishes with it.
// Each child gets depth * vertices * seconds^0.4 tabu moves.
// PARAM depth 5.0 1.0 40.0 log
// PARAM cycle 10 4 40 log
// PARAM tenure 0.6 0.3 1.5
// USES_START
#include "coloring.h"

int main(int argc, char** argv) {
  setUp(argc, argv);
  duet(graph, best, option("cycle"), option("tenure"), seconds);
}
