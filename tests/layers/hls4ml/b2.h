//Numpy array shape [3]
//Min -0.699441075325
//Max -0.099321268499
//Number of zeros 0

#ifndef B2_H_
#define B2_H_

#ifndef __SYNTHESIS__
model_default_t b2[3];
#else
model_default_t b2[3] = {-0.3277658820, -0.6994410753, -0.0993212685};

#endif

#endif
