/* 4x3x2 s6f3, layout channel,height,width, 2 cases */
#ifndef REFMODEL_POOL1_OUTPUT_D7A0FFEE_H
#define REFMODEL_POOL1_OUTPUT_D7A0FFEE_H

#include <stdint.h>

#ifdef __GNUC__
__attribute__((unused))
#endif
static const int8_t refmodel_pool1_output[48] = {
8,
0,
5,
0,
0,
0,
11,
0,
16,
0,
7,
0,
0,
10,
0,
0,
0,
0,
0,
2,
0,
0,
6,
0,
0,
0,
1,
2,
1,
7,
6,
11,
15,
10,
8,
0,
8,
8,
2,
0,
0,
0,
5,
0,
0,
7,
0,
10,
};

#endif
