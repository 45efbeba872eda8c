/* Laying out and checking the parts of a file. */
#include "../../native/core/bridge.h"
#include "internal.h"

enum { MOST_CHUNKS = 1 << 24, LARGEST_CHUNK = 64 << 10 };

uint32_t crc32_of(const void *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (0xEDB88320 & -(crc & 1));
    }
    return ~crc;
}

uint64_t page_round_up(uint64_t size) {
    return (size + FORMAT_PAGE - 1) / FORMAT_PAGE * FORMAT_PAGE;
}

void header_seal(struct file_header *header) {
    header->check = crc32_of(header, offsetof(struct file_header, check));
}

void header_lay_out(struct file_header *header) {
    header->processes_offset = sizeof *header;
    header->states_offset = sizeof *header + header->process_count * sizeof(struct file_process);
    header->chunks_offset =
        page_round_up(header->states_offset + header->chunk_count * sizeof(struct chunk_state));
    header_seal(header);
}

static bool fits(uint64_t offset, uint64_t size, uint64_t limit) {
    return offset % sizeof(struct slot) == 0 && offset <= limit && size <= limit - offset;
}

bool header_is_sound(const struct file_header *header, uint64_t file_size) {
    uint64_t chunk_size = header->chunk_size;
    return memcmp(header->magic, FORMAT_MAGIC, sizeof header->magic) == 0 &&
           header->major == FORMAT_MAJOR &&
           header->check == crc32_of(header, offsetof(struct file_header, check)) &&
           chunk_size >= FORMAT_PAGE && chunk_size <= LARGEST_CHUNK &&
           (chunk_size & (chunk_size - 1)) == 0 && header->process_count <= MOST_PROCESSES &&
           header->chunk_count <= MOST_CHUNKS &&
           fits(header->processes_offset, header->process_count * sizeof(struct file_process),
                file_size) &&
           fits(header->states_offset, header->chunk_count * sizeof(struct chunk_state),
                file_size) &&
           fits(header->chunks_offset, header->chunk_count * chunk_size, file_size);
}

uint32_t process_checksum(const struct file_process *process) {
    size_t start = offsetof(struct file_process, pid);
    return crc32_of((const char *)process + start, offsetof(struct file_process, stopped) - start);
}

bool process_is_sound(const struct file_process *process) {
    return process->id != 0 && process->check == process_checksum(process);
}

struct chunk_summary chunk_summarise(const struct slot *slots, uint32_t limit, uint64_t ticket) {
    struct chunk_summary summary = {0};
    for (; summary.valid_slots < limit; summary.valid_slots++) {
        const slot_word *words = (const slot_word *)&slots[summary.valid_slots];
        uint64_t first = LOAD(words[0]), time = LOAD(words[2]);
        uint8_t kind = (uint8_t)(first >> 32);
        if (!kind || (uint32_t)first != slot_checksum(ticket, (uint32_t)(first >> 32),
                                                      LOAD(words[1]), time, LOAD(words[3])))
            break;
        summary.events += slot_is_event(kind);
        if (slot_is_timed(kind)) summary.last_time = MAX_OF(summary.last_time, time);
    }
    return summary;
}

uint32_t tk_core_count_events(const void *chunk, size_t size, uint64_t ticket) {
    return chunk_summarise(chunk, (uint32_t)(size / sizeof(struct slot)), ticket).events;
}
