/* All that a test needs. Each test_*.c is one program, and one test to ctest.
 *
 * A new op gets a file with its golden values, a table of rejections (rejections.h), and a function
 * that draws a random call (promises.h). A new weight format gets a row in weights.c.
 *
 * MOEOPS_TEST_BACKEND=name narrows a run to that backend and the reference.
 * MOEOPS_TEST_SEED=number draws other random cases. */
#ifndef MOE_TESTS_SUPPORT_H
#define MOE_TESTS_SUPPORT_H

#include "plans/experts.h"
#include "support/backends.h"
#include "support/compare.h"
#include "support/harness.h"
#include "support/matmul.h"
#include "support/memory.h"
#include "support/promises.h"
#include "support/random.h"
#include "support/rejections.h"
#include "support/system.h"
#include "support/tensors.h"
#include "support/weights.h"

#endif
