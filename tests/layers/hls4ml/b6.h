//Numpy array shape [4]
//Min -0.918978571892
//Max 0.862034618855
//Number of zeros 0

#ifndef B6_H_
#define B6_H_

#ifndef __SYNTHESIS__
model_default_t b6[4];
#else
model_default_t b6[4] = {0.0778688118, -0.1144943386, 0.8620346189, -0.9189785719};

#endif

#endif
