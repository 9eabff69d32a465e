add_subdirectory(tokenizer)
add_subdirectory(jinja)
add_subdirectory(reply)
add_subdirectory(chat)
