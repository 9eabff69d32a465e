add_subdirectory(tokenizer)
add_subdirectory(jinja)
add_subdirectory(chat)
