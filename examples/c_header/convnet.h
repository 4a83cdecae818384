#ifndef CONVNET_H
#define CONVNET_H

enum { CONVNET_PIXELS = 28 * 28, CONVNET_CLASSES = 10 };

/* From pixel / 255 to the engine's logits, bit for bit. Its buffers are static: one call at a time.
 */
void convnet(const float image[CONVNET_PIXELS], float logits[CONVNET_CLASSES]);

#endif
