/* Words of eight nibbles, which are consecutive inputs from the lowest up. */
#ifndef MOE_FORMATS_WORDS_H
#define MOE_FORMATS_WORDS_H

#include "formats/format.h"

MOE_INLINE void moe_map_word(moe_way way, void *stored, uint8_t codes[8]) {
    uint64_t bits = 0;
    if (way == MOE_UNPACK) {
        memcpy(&bits, stored, 4);
        bits = (bits | bits << 16) & 0x0000ffff0000ffff;
        bits = (bits | bits << 8) & 0x00ff00ff00ff00ff;
        bits = (bits | bits << 4) & 0x0f0f0f0f0f0f0f0f;
        memcpy(codes, &bits, 8);
    } else {
        memcpy(&bits, codes, 8);
        bits = (bits | bits >> 4) & 0x00ff00ff00ff00ff;
        bits = (bits | bits >> 8) & 0x0000ffff0000ffff;
        bits |= bits >> 16;
        memcpy(stored, &bits, 4);
    }
}

#endif
