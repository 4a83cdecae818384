/* Stands in for a camera: reads raw 28x28 byte images from stdin and prints a line of logits each.
 */
#include <stdio.h>

#include "convnet.h"

int main(void) {
  unsigned char pixels[CONVNET_PIXELS];
  float image[CONVNET_PIXELS], logits[CONVNET_CLASSES];
  size_t count;
  while ((count = fread(pixels, 1, sizeof pixels, stdin)) == sizeof pixels) {
    for (int i = 0; i < CONVNET_PIXELS; ++i) image[i] = pixels[i] / 255.0f;
    convnet(image, logits);
    /* Nine digits tell any two floats apart. */
    for (int i = 0; i < CONVNET_CLASSES; ++i)
      printf("%.9g%c", logits[i], i + 1 < CONVNET_CLASSES ? ' ' : '\n');
  }
  if (count == 0) return 0;
  fprintf(stderr, "error: the last image has %zu of %zu bytes\n", count, sizeof pixels);
  return 1;
}
