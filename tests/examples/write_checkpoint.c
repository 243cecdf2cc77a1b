/* write-checkpoint PATH HEADER DATA_BYTES [FILE_BYTES]
 *
 * Writes a safetensors file with any header, right or wrong, and cuts it to FILE_BYTES. The data
 * is Gaussian when read as BF16, and also as F32, whose high half a BF16 is. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/demo.h"

static void put_little_endian(FILE *file, uint64_t value, int bytes) {
    for (int i = 0; i < bytes; i++)
        fputc((uint8_t)(value >> 8 * i), file);
}

int main(int argc, char **argv) {
    if (argc != 4 && argc != 5)
        die("usage: write-checkpoint PATH HEADER DATA_BYTES [FILE_BYTES]");
    FILE *file = fopen(argv[1], "wb");
    if (!file)
        die("cannot create %s", argv[1]);
    size_t padded = (strlen(argv[2]) + 7) / 8 * 8;
    put_little_endian(file, padded, 8);
    fprintf(file, "%-*s", (int)padded, argv[2]);
    for (long left = strtol(argv[3], NULL, 10); left > 0; left -= 2) {
        float value = 0.1F * random_gaussian();
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        put_little_endian(file, bits >> 16, 2);
    }
    if (fclose(file) != 0 || (argc == 5 && truncate(argv[1], strtol(argv[4], NULL, 10)) != 0))
        die("cannot write %s", argv[1]);
    return EXIT_SUCCESS;
}
